"""What people read: tables, logs and the HTML report."""
