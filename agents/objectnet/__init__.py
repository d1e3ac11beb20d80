"""The ObjectNet: one small network for each type of object, so that one set of weights fits any grid."""
