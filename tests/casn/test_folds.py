import pytest

from casn.folds import Earlier, are_times, orders_of


@pytest.mark.parametrize(
    ("ordered", "times"),
    [
        (["1999", "2003", "2020"], True),
        (["2019-9", "2019-10", "2020-1"], True),
        (["2019_2", "2019_10", "2020_1"], True),
        (["2019Q4", "2020Q1", "2020Q2"], True),
        (["2019-12-31 00:00:00", "2020-01-01 00:00:00", "2020-02-01 00:00:00"], True),
        (["31.12.2019", "01.02.2020", "05.01.2021"], True),
        (["12/31/2019", "2/1/2020", "1/5/2021"], True),
        (["Dec 2019", "Feb 2020", "Apr 2020"], True),
        (["-3", "0.25", "0.5", "10"], False),
        (["Batch2", "batch9", "batch10"], False),
    ],
)
def test_each_domain_trains_on_those_before_it(ordered, times):
    splitter = Earlier(sorted(ordered))
    assert are_times(ordered) == times
    for place, name in enumerate(ordered):
        assert set(splitter.fold([name]).train) == set(ordered[:place])
    assert {name for (name,) in splitter.held_out(2)} == set(ordered[2:])
    assert splitter.fold(ordered[1:]).train == (ordered[0],)


def test_day_and_month_are_in_doubt_only_if_the_order_depends_on_it():
    assert len(orders_of(["01/02/2024", "02/01/2024"])) == 2
    assert len(orders_of(["01/02/2024", "01/03/2024"])) == 1
