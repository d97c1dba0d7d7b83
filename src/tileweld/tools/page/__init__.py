"""The page of `explain --html`: facts about one build, and the HTML, CSS and scripts that show them."""
