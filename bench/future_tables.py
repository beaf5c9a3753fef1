"""Real tables whose rows come in time order. The last quarter of the rows is to be predicted."""

from bench.medium_tables import MEDIUM, Source

_GSS = "General Social Survey; R's "

# The defaults of evoens were chosen on these tables.
FUTURE = {
    "hotel_next": MEDIUM["hotel_rates"]._replace(order="arrival_date"),
    "flights_next": MEDIUM["flights"]._replace(order="month"),
    "stops_next": MEDIUM["police_stops"]._replace(order="date"),
    "homes_next": Source(
        "r:ggplot2/txhousing", False, "R's ggplot2", "sales", drop="volume date", order="year"
    ),
    "computers_next": Source(
        "r:Ecdat/Computers", False, "Stengos and Zacharias (2005); R's Ecdat", "price",
        order="trend",
    ),
    "weather_next": Source(
        "r:nycflights13/weather", False, "R's nycflights13", "temp",
        drop="year dewp month day hour", dates="time_hour", order="time_hour",
    ),
    "polls_next": Source(
        "r:dslabs/polls_us_election_2016", False, "FiveThirtyEight; R's dslabs", "rawpoll_clinton",
        keep="state enddate pollster grade samplesize population", dates="enddate", order="enddate",
    ),
    "earnings_next": Source(
        "r:causaldata/scorecard", False, "College Scorecard; R's causaldata", "earnings_med",
        drop="unitid", order="year",
    ),
    "births_next": Source(
        "r:mosaicData/BirthsSSA", False, "US Social Security Administration; R's mosaicData",
        "births", keep="date", dates="date", order="date",
    ),
    "riders_next": Source(
        "r:modeldata/Chicago", False, "Kuhn and Johnson (2019); R's modeldata", "ridership",
        dates="date", order="date",
    ),
    "cigarettes_next": Source(
        "r:Ecdat/Cigar", False, "Baltagi and Levin (1992); R's Ecdat", "sales", codes="state",
        order="year",
    ),
    "violence_next": Source(
        "r:AER/Guns", False, "Ayres and Donohue (2003); R's AER", "violent", drop="murder robbery",
        order="year",
    ),
    "lifespans_next": Source(
        "r:dslabs/gapminder", False, "Gapminder; R's dslabs", "life_expectancy", order="year"
    ),
    "wages_next": Source(
        "r:sampleSelection/nlswork", False, "National Longitudinal Survey; R's sampleSelection",
        "ln_wage", drop="idcode", codes="ind_code occ_code", order="year",
    ),
    "storms_next": Source(
        "r:dplyr/storms", False, "NOAA; R's dplyr", "wind",
        keep="year month day hour lat long pressure", order="year",
    ),
    "coffee_next": Source(
        "r:stevedata/coffee_imports", False, "International Coffee Organization; R's stevedata",
        "value", order="year",
    ),
    "cities_next": Source(
        "r:mosaicData/Weather", False, "Weather Underground; R's mosaicData", "avg_temp",
        keep="city date avg_humidity avg_hg avg_wind", dates="date", order="date",
    ),
    "marks_next": Source(
        "r:Ecdat/Garch", False, "Verbeek (2004); R's Ecdat", "dm", keep="rownames bp cd dy sf",
        order="rownames",
    ),
    "arrests_next": Source(
        "r:carData/Arrests", True, "Toronto Star; R's carData", "released", order="year"
    ),
    "opinions_next": Source(
        "r:stevedata/gss_abortion", True, _GSS + "stevedata", "abany",
        keep="year age race sex educ partyid", order="year",
    ),
    "spam_next": Source(
        "r:openintro/email", True, "David Diez; R's openintro", "spam", dates="time", order="time"
    ),
}  # fmt: skip

# Chosen by their descriptions alone. No choice may be made by looking at results on these.
FUTURE_UNTUNED = {
    "incomes_next": Source(
        "r:stevedata/gss_wages", False, _GSS + "stevedata", "realrinc", codes="occ10", order="year"
    ),
    "roads_next": Source(
        "r:wooldridge/driving", False, "Freeman (2007); R's wooldridge", "totfatrte", codes="state",
        keep="year state sl55 sl65 sl70plus seatbelt minage zerotol gdl bac08 perse statepop unem "
        "perc14_24 vehicmilespc", order="year",
    ),
    "votes_next": Source(
        "r:causaldata/close_elections_lmb", False, "Lee, Moretti and Butler (2004); R's causaldata",
        "demvoteshare", keep="state district year lagdemocrat lagdemvoteshare", codes="state",
        order="year",
    ),
    "runs_next": Source(
        "r:openintro/mlb_teams", False, "Lahman's database; R's openintro", "runs_scored",
        keep="year league_id games_played at_bats hits doubles triples homeruns walks "
        "stolen_bases", order="year",
    ),
    "pace_next": Source(
        "r:Stat2Data/Marathon", False, "R's Stat2Data", "PaceMin", keep="Date Miles ShoeBrand",
        dates="Date", order="Date",
    ),
    "goals_next": Source(
        "r:vcd/Bundesliga", False, "R's vcd", "HomeGoals", drop="AwayGoals Year", dates="Date",
        order="Date",
    ),
    "rodents_next": Source(
        "r:ratdat/surveys", False, "Portal Project; R's ratdat", "weight", drop="record_id",
        codes="plot_id", order="year",
    ),
    "labour_next": Source(
        "r:stevedata/pwt_sample", False, "Penn World Table; R's stevedata", "labsh",
        drop="isocode", order="year",
    ),
    "towns_next": Source(
        "r:AER/Municipalities", False, "Dahlberg and Johansson (2000); R's AER", "expenditures",
        codes="municipality", order="year",
    ),
    "schools_next": Source(
        "r:wooldridge/school93_98", False, "Papke (2005); R's wooldridge", "math4",
        keep="distid lunch enrol exppp year", codes="distid", order="year",
    ),
    "guns_next": Source(
        "r:wooldridge/happiness", True, _GSS + "wooldridge", "owngun", order="year",
        keep="year workstat prestige educ reg16 income region attend happy tvhours black female",
    ),
    "force_next": Source(
        "r:openintro/mn_police_use_of_force", True, "City of Minneapolis; R's openintro",
        "subject_injury", dates="response_datetime", order="response_datetime",
    ),
}  # fmt: skip
