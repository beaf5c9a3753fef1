"""Real tables with free text."""

from bench.medium_tables import Source

# The reading of text was tuned on these tables.
TEXT = {
    "reviews": Source(
        "widedeep:WomensClothingE-CommerceReviews", False, "Brooks (2018); pytorch-widedeep",
        "Rating", drop="Recommended_IND", codes="Clothing_ID", text="Title Review_Text",
    ),
    "courses": Source(
        "r:openintro/ucla_f18", False, "UCLA's registrar; R's openintro", "course_numeric",
        drop="course_num year term subject_abbr", text="course",
    ),
    "tweets": Source(
        "r:dslabs/trump_tweets", True, "Trump Twitter Archive; R's dslabs", "source",
        drop="id_str in_reply_to_user_id_str is_retweet", dates="created_at", text="text",
    ),
    "artworks": Source(
        "r:modeldata/tate_text", False, "Tate; R's modeldata", "year", "id", text="title medium"
    ),
    "film_years": Source(
        "r:ggplot2movies/movies", False, "IMDb; R's ggplot2movies", "year",
        keep="title length votes", text="title",
    ),
}  # fmt: skip

# Chosen by their descriptions alone. No choice may be made by looking at results on these.
TEXT_UNTUNED = {
    "foods": Source(
        "r:modeldata/training_data", True, "McAuley and Leskovec (2013); R's modeldata", "score",
        text="review",
    ),
    "bird_strikes": Source(
        "r:openintro/birds", True, "US FAA; R's openintro", "effect", dates="date", text="remarks"
    ),
    "job_titles": Source(
        "r:openintro/loans_full_schema", False, "Lending Club; R's openintro", "annual_income",
        keep="emp_title emp_length state homeownership loan_amount", text="emp_title",
    ),
    "menus": Source(
        "r:openintro/fastfood", False, "R's openintro", "calories", keep="restaurant item",
        text="item",
    ),
    "cars": Source(
        "r:openintro/epa2021", False, "US EPA; R's openintro", "comb_mpg",
        keep="division carline no_cylinders transmission_speed", text="carline",
    ),
}  # fmt: skip
