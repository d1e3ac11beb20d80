"""How agents exchange sums, results and border values along a tree of areas."""
