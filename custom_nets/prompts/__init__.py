"""What a user says about a nodule: clicks and boxes."""
