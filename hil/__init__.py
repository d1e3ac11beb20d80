"""Hardware in the loop: points, the interlock, protocol drivers and the pacer.

A driver of your own derives from `hil.driver.Driver`.
"""
