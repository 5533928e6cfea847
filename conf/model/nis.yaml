# NIS: an invertible encoder, trained to predict.
codec: flow
plus: false
