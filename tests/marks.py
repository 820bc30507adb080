"""What both conformance suites mark their tests with."""


def needs_among(known):
    """Makes `@needs(…)`, which keeps a test from being generated for a database that lacks one of those features."""

    def needs(*features):
        assert set(features) <= known.keys()

        def mark(test):
            test.needs = set(features)
            return test

        return mark

    return needs
