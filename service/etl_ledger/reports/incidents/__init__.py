"""What people see of incidents. Nothing here decides: it puts into words what the rules have stored."""
