"""The fixed label sets and subject groups of the benchmarks."""

FOS_LABELS = (
    "Agricultural and Food sciences", "Art", "Biology", "Business", "Chemistry", "Computer science", "Economics",
    "Education", "Engineering", "Environmental science", "Geography", "Geology", "History", "Law", "Linguistics",
    "Materials science", "Mathematics", "Medicine", "Philosophy", "Physics", "Political science", "Psychology",
    "Sociology",
)  # fmt: skip
MAG_LABELS = tuple(
    label for label in FOS_LABELS if label not in ("Agricultural and Food sciences", "Education", "Law", "Linguistics")
)

# What the reader writes for each verdict, and other spellings of it in claim files.
FEVER_VERDICTS = {
    "SUPPORTS": ("true", "support", "supported"),
    "REFUTES": ("false", "contradict", "refuted"),
    "NOT ENOUGH INFO": ("maybe", "nei", "noinfo"),
}

_MMLU_SUBJECTS = {
    "STEM": """abstract_algebra astronomy college_biology college_chemistry college_computer_science
        college_mathematics college_physics computer_security conceptual_physics electrical_engineering
        elementary_mathematics high_school_biology high_school_chemistry high_school_computer_science
        high_school_mathematics high_school_physics high_school_statistics machine_learning""",
    "Humanities": """formal_logic high_school_european_history high_school_us_history high_school_world_history
        international_law jurisprudence logical_fallacies moral_disputes moral_scenarios philosophy prehistory
        professional_law world_religions""",
    "Social sciences": """econometrics high_school_geography high_school_government_and_politics
        high_school_macroeconomics high_school_microeconomics high_school_psychology human_sexuality
        professional_psychology public_relations security_studies sociology us_foreign_policy""",
    "Other": """anatomy business_ethics clinical_knowledge college_medicine global_facts human_aging management
        marketing medical_genetics miscellaneous nutrition professional_accounting professional_medicine virology""",
}
MMLU_CATEGORIES = {subject: category for category, subjects in _MMLU_SUBJECTS.items() for subject in subjects.split()}
