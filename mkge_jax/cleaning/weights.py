"""What each feature of `comparing.Comparison` adds to the log odds that two entities are one.

`python benchmarks/cleaning.py fit` prints them. Their signs are given, and so are those in its `FIXED`.
"""

BIAS = -5.4
WEIGHTS = {
    "name_same": 5.9,
    "name_punctuation": 9.2,
    "name_order": 8.1,
    "name_plural": 7.2,
    "name_typo": 5.9,
    "name_near_word": 5.2,
    "name_longer": 2.6,
    "name_number": 0.6,
    "name_variant": -3.0,
    "name_other": -1.8,
    "name_likeness": 6.0,
    "name_lead": 4.9,
    "slip_in_short_name": -2.4,
    "typo_of_known_word": 2.8,
    "typo_spelled_oddly": 1.3,
    "namesakes": -1.0,
    "usual_difference": -1.0,
    "text_contained": 2.0,
    "text_lead": 1.2,
    "text_differs": -5.5,
    "facts_contained": 0.4,
    "facts_half": 0.5,
    "facts_lead": 2.1,
    "facts_alone": 1.2,
    "sizes_differ": -0.9,
    "facts_differ": -0.9,
    "facts_conflict": -1.5,
    "roles_differ": -1.0,
    "related": -5.0,
    "numbers_equal": 8.0,
    "numbers_differ": -2.7,
    "text_nearest": 0.6,
    "text_farther": -1.3,
    "image_same": 3.0,
    "image_differs": -1.0,
}
