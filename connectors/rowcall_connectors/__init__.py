"""What rowcall says to each kind of server, and how it reads the reply."""
