"""From a grid to families, tiles and programs, and their run. It knows Models only by their Traits."""
