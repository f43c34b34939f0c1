"""The viewer: a local web application over the same results that the commands write."""
