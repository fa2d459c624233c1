"""The accuracies in Table 1 of Ehyaei, Farnadi and Samadi (2023)."""

DATA = ("adult", "compas", "lin", "loan", "nlm")
RADII = (0.05, 0.1, 0.2)

# One row per radius, one number per data set.
_TABLE = {
    "distances": [
        (0.943, 0.986, 0.978, 0.773, 0.751),
        (0.956, 0.988, 0.990, 0.775, 0.779),
        (0.961, 0.992, 0.994, 0.819, 0.978),
    ],
    "labels": [
        (0.817, 0.845, 0.828, 0.766, 0.785),
        (0.824, 0.840, 0.850, 0.762, 0.777),
        (0.827, 0.843, 0.841, 0.762, 0.844),
    ],
    "triplets": [
        (0.733, 0.733, 0.612, 0.735, 0.563),
        (0.709, 0.716, 0.603, 0.608, 0.582),
        (0.744, 0.643, 0.587, 0.564, 0.572),
    ],
}

FORMS = tuple(_TABLE)
ACCURACY = {
    (data, radius, form): accuracy
    for form, rows in _TABLE.items()
    for radius, row in zip(RADII, rows, strict=True)
    for data, accuracy in zip(DATA, row, strict=True)
}
