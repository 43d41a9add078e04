"""What each feature of `comparing.Comparison` adds to the log odds that two entities are one.

`python benchmarks/cleaning.py fit` prints them. Their signs are given, and so are those in its `FIXED`.
"""

BIAS = -5.4
WEIGHTS = {
    "name_same": 5.5,
    "name_punctuation": 7.7,
    "name_order": 8.2,
    "name_plural": 7.1,
    "name_typo": 6.0,
    "name_near_word": 4.8,
    "name_longer": 1.9,
    "name_number": -1.0,
    "name_variant": -1.1,
    "name_other": -2.0,
    "name_likeness": 6.1,
    "name_lead": 6.1,
    "slip_in_short_name": -1.1,
    "typo_of_known_word": 1.7,
    "typo_spelled_oddly": 1.7,
    "namesakes": -0.5,
    "usual_difference": -1.0,
    "text_contained": 2.2,
    "text_lead": 1.6,
    "text_differs": -5.3,
    "slip_lead": 3.7,
    "facts_agree": 0.5,
    "facts_half": 0.8,
    "facts_lead": 1.8,
    "facts_alone": 1.2,
    "sizes_differ": -0.5,
    "facts_differ": -0.9,
    "facts_conflict": -1.3,
    "roles_differ": -1.0,
    "related": -5.0,
    "numbers_equal": 8.0,
    "numbers_differ": -2.6,
    "text_nearest": 0.3,
    "text_farther": -0.2,
    "image_same": 3.0,
    "image_differs": -1.4,
}
