# NIS+: NIS with backward dynamics and inverse-density weights.
codec: flow
plus: true
