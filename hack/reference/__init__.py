"""The parts of docs/reference/ that come from the code.

A page asks for a table between two lines, and `make reference` fills it in:

    <!-- generated: keys isolcpuset.api.gang.GangSpec -->
    <!-- end -->
"""
