"""From a request to a search: open the program, get its space, choose a meter, and search."""
