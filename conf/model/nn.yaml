# A feed-forward net on the micro state, so q = p.
codec: identity
plus: false
