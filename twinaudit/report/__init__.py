"""What people read: the page, its plots and the terminal."""
