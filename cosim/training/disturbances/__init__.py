"""`gridloop train --method disturbances`: from meter or weather exports to a model, and how good it is."""
