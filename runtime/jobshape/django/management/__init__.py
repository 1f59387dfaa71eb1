"""What jobshape adds to manage.py."""
