"""Where the nodules are: clicks and boxes, from files and viewers."""
