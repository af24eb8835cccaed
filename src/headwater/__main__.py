from headwater.cli import script

script()
