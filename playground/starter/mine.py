from extender import Plugin


class Mine(Plugin):
    def filter(self, cycle, node):
        """Return Status.unresolvable("a reason") to keep cycle.pod off this node. Status is in extender too."""
