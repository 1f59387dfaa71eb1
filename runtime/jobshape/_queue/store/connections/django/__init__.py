"""Django's databases and connections. Only a process that uses Django imports these modules."""
