"""The constants of the search, with what each one is for.

They were chosen on the quality suite, the known optima and the race's default fits. "Misses" are
those of the 100 known optima, as a mean over seeds.
"""

# The budget, in passes over the rows and in arithmetic operations

PASSES = 30
"""Of the order that a large fit then needs to converge, so that neither dwarfs the other."""
LEAST_OPERATIONS, MOST_OPERATIONS = 2e9, 6e10
"""About 0.05 s, which nobody notices, and a few seconds, by when a sample has told all it can."""
SHARED_BUDGETS = 1.5, 3.0, 0.25
"""The candidates of a selection share so many large budgets, or so many small ones times this power
of their number."""
OVERRUN = 6
"""Times the budget, for as long as moves gain more than luck could. Wide rows need it, since
their starts alone spend the budget."""
START_SHARE, MOVE_SHARE, SEARCH_SHARE = 0.3, 0.1, 0.7
"""Of the budget: for the starts, for one round of moves, and for all but the larger samples."""
ENTRANT_STEPS = 20
"""What a start or a move costs in a race, on average."""
STACK_CELLS = 3 << 20
"""Statistics in all the entrants of a race. Each holds some 30 copies, so this is 750 MB."""

# Samples

FIRST_ROWS, ROWS_PER_PARAMETER, ROWS_PER_COMPONENT = 4096, 3, 32
"""The first sample has the most of these. On 2,048 rows, GvHD's best optimum ranks second."""
PLAIN_ROWS, PLAIN_ROWS_PER_COMPONENT = (8192, 65_536), 256
"""For starts that no search follows, and that must tell small clusters from outliers at once. With
96 for each of 128 components, three fits in ten ended with some on a handful of rows."""
GROWTH = 4
"""From one sample to the next, which halves the noise."""
SAMPLE_TOL, LEAST_TOL = 0.05, 3e-5
"""A climb on a sample stops at this share of the sample's noise, or at this gain for each row."""
LABELLED_SHARE = 0.25
"""Of a sample, that labelled rows make up however few they are."""
SPARSE = 0.5
"""Parameters for each row, above which counts are smoothed even where the sample is all the rows.
Word counts need it. With fewer, it only confuses optima that nearly tie, as the election's do."""

# Starts

LEAST_STARTS, FIRST_STARTS, MOST_STARTS = 3, 10, 54
"""One for each kind of unit; enough to tell an easy problem; and enough to find an optimum that
draws one random start in eight, as the best for the diabetes data does."""
ANNEALING_ROWS, COOLING, LEAST_ANNEALING_ROWS = 10, 0.6, 4
"""A start's first steps give each component rows of the usual spread: this many for each parameter
per row, and ever fewer. On 3,000 x 100 that gains 1.2 for each row."""

# Races

POINT_MASS, POINT_MASS_CREDIT, MOST_CREDIT = 10.0, 0.5, 0.01
"""A spike that gains this much for each of its rows is no artefact of rounding. It keeps a little
of that, up to a total for each row of the data, so that it wins a tie with a useless component."""
LEG, LONG_LEG, CULL = 6, 40, 3
"""Steps before all but one in `CULL` drop out, and steps for the last. Legs of 4, or keeping one in
4, add a third to the misses."""
TIE, NEAR = 0.05, 0.5
"""Differences in the sample's whole log-likelihood: within which two fits are the same, and within
which one that has not converged is taken to be on its way to the other."""

# When the starts are enough. Either test saves a third or more of a small fit's time.

FEW_COMPONENTS, FEW_ROWS = 3, 1000
"""With more components, starts that agree may all have left out the same cluster. With more rows,
the search is no longer most of what a peer's fit costs."""
AGREED, CRISP = 4, 0.01
"""So many of the first starts agree, and the rows' likeliest components are this sure, as the mean
of minus the log posterior. At 0.03 there are twice the misses. Or else so many of the later
starts reach the very optimum that was the best of the first."""

# Moves

LEAST_MOVES, MOST_MOVES = 2, 36
"""In one round. With 18 there are nearly twice the misses."""
IDLE_ROUNDS = 2
"""In a row, that gain no more than luck could. A small fit's many starts count as one."""
GUIDED_FROM, PROBE_STEPS = 4, 5
"""Components from which random moves seldom hit the mark, and steps that show a split's gain."""
GUIDED_SHARE = 2 / 3
"""Of a round's moves, but at most one for each component, since more would repeat each other."""
BLUR = 0.4
"""Added noise in the log of each component's rank, for all guided neighbours but the first."""
BIRTHS, BIRTH_WIDTHS = 0.5, (0.1, 0.6)
"""The share of random moves that start a small component instead of splitting one, and its
width beside its parent's. Without births, the galaxies' optimum is missed half as often again."""
OUTLYING_BIRTHS, BIRTH_SHARE = 0.5, 0.25
"""The share of births among the rows that are explained worst, and the most of its parent's weight
that a new component takes."""
REPAIRS = 2
"""Tries at replacing components that collapse on all the rows. A true outlier only comes back."""

# Rare clusters

RARE_ROWS = 1024
"""Drawn from all the rows, to go beside a sample."""
TAIL, SURPRISE = 0.005, 3.0
"""A cluster with over this share of the rows shows in any sample. Rows that score so many times as
far below the median as that tail does are no part of it."""
RARE_SHARE = 0.2
"""Of the average weight, under which a component may be stretched over several rare clusters."""
CLEARANCE = 3.0
"""How many times luck's reach the rare rows' gain must be, on a sample that can show it."""

# Growth, which replaces the starts and moves above where there are many components

GROWN_FROM, FIRST_COMPONENTS = 32, 4
"""With fewer, the search above can afford many starts, which small hard problems need."""
BRANCHING = 1.5
"""From one number of components to the next. At 2, all would be split, however little they gain:
Fashion-MNIST then ends 0.4 lower for each row. At 1.25 it takes longer, and ends no higher."""
EXCHANGE_ROWS_PER_COMPONENT, EXCHANGE_ROWS_PER_PARAMETER = 256, 10
"""The sample for moves has the more of these. Four times as many rows gave no better fits."""
GROWING_SHARE, GROWING_STEPS = 0.4, 4
"""Of those rows for each component, while the mixture grows, and its steps between splits."""
ENLARGEMENTS = 3
"""Of that sample, which then favours unlikely rows. The first is made if most rows are still
unseen, and the others while some component is too rare for a split's gain to show."""
NEARLY_ALL = 1.5
"""Times a sample's size, up to which all the rows are taken instead."""
APPRAISAL_BITS, LONGEST_LIST = 8.0, 16
"""Shortlists for ranking components need not be wide. They narrow until they are this short."""
APPRAISAL_STEPS, TILT = 8, 0.6
"""EM steps that show a split's gain, and the most by which its halves' weights first differ from
even. Even halves of three clusters in a row sit on a saddle, and seem to gain nothing."""
OPTIMISM = 2.0
"""Those steps show only part of a split's gain. After a round that fails, they count as they
are."""
EXCHANGE_STEPS, ROUND_PASSES = 10, 45
"""After a round's moves, and the passes over shortlists that the whole round is worth."""
EXCHANGE_PASSES, MOST_EXCHANGES = 4, 30
"""The budget for rounds on one sample, in whole passes, and their limit past it."""
CLEAR_GAIN = 0.3
"""For each move, and each row of a typical component. Parting two clusters gains about 1.4, and
refining a smooth density about 0.1."""
SEEDING, SEEDING_BUDGET, SEEDED_STEPS = 10, (1e10, 0.1), 3
"""k-means's operations for each byte of a row and each centre; what it may cost, in operations or
else in whole passes; and the steps after which it must already be ahead."""
FAULTY_SHARE = 0.05
"""If more of the components are spikes, collapsed or empty, splitting cannot mend them."""

# Shortlists

SHORTLISTED_PASS = 2e8
"""Operations in a whole pass, about 5 ms, under which Python's part of an iteration rules."""
LEAST_PAIRS = 5
"""Gathered pairs that a row's whole pass must be worth. At 4, a fit of pixels was slower."""
TYPICAL_ROWS, WORTHWHILE = 1024, 0.6
"""That show how long the lists would be, and the most that a pass over them may cost, beside a
whole one."""
COPYING, FIRST_WHOLE_STEPS = 150, 3
"""Lists come with a copy of the rows, perhaps on disk. Unless a whole pass takes this many
operations for each byte, they wait for some steps, by when an easy fit has converged."""
LEAST_BITS, MOST_BITS, SPARE_BITS = 10.0, 40.0, 2.0
"""Lists within b bits lose about 2**-b for each row, but far less of a step's gain."""
WIDENING, FLOAT32_BITS = 6.0, 20.0
"""Bits to add whenever a whole pass denies convergence, and the most for which rows are rounded."""
LISTING = 0.3
"""What making lists costs, in whole passes."""
STALENESS, AFTERMATH, LONGEST_WAIT = 0.1, 3.0, 5
"""A first guess at what lists lose, beside what is gained on them; how many times that loss new
lists go on to gain; and the most that is spent on old ones, in times the price of new."""
FRESH = 30
"""Times `tol`. After gaining more than that, lists are made anew before a whole pass is spent."""
