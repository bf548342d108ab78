"""What a network is: its description, its nodes and their addresses, and its folders."""
