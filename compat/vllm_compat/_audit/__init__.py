"""The two commands' runs: gather contacts, meet them with the rules, and say what fails."""
