// The Hungarian method by shortest augmenting paths. The shorter side plays the bidders, so that
// each one gets an item; a forbidden pair costs as much as staying alone, and is dropped at the
// end.
#include "base/assign.h"

#include <math.h>
#include <stdlib.h>

#include "base/macros.h"

struct item {
    double price;
    int holder;      // a bidder, or -1
    double distance; // in this search
    int reached_by;  // the item before it on the shortest path, or -1 from the new bidder
    bool settled;
};

struct market {
    const float *gains;
    size_t bidder_stride, item_stride;
    struct item *items;
    int item_count;
};

static double cost(const struct market *market, int bidder, int item) {
    float gain = market->gains[bidder * market->bidder_stride + item * market->item_stride];
    return market->items[item].price - (gain > 0 ? gain : 0);
}

// Extends the paths through `bidder`, who holds the item `from`, and settles the nearest item.
static int settle_nearest(struct market *market, int bidder, int from) {
    struct item *items = market->items;
    double start = from < 0 ? 0 : items[from].distance - cost(market, bidder, from);
    double shortest = INFINITY;
    int nearest = 0;
    for (int i = 0; i < market->item_count; i++) {
        if (items[i].settled)
            continue;
        double distance = start + cost(market, bidder, i);
        if (distance < items[i].distance) {
            items[i].distance = distance;
            items[i].reached_by = from;
        }
        // Most pairs are forbidden and so tie. Preferring a free item ends such searches at once.
        if (items[i].distance < shortest ||
            (items[i].distance == shortest && items[i].holder < 0 && items[nearest].holder >= 0)) {
            shortest = items[i].distance;
            nearest = i;
        }
    }
    items[nearest].settled = true;
    return nearest;
}

static void add_bidder(struct market *market, int bidder) {
    struct item *items = market->items;
    for (int i = 0; i < market->item_count; i++) {
        items[i].distance = INFINITY;
        items[i].settled = false;
    }
    int last = settle_nearest(market, bidder, -1);
    while (items[last].holder >= 0)
        last = settle_nearest(market, items[last].holder, last);

    for (int i = 0; i < market->item_count; i++)
        if (items[i].settled)
            items[i].price += items[last].distance - items[i].distance;
    for (; items[last].reached_by >= 0; last = items[last].reached_by)
        items[last].holder = items[items[last].reached_by].holder;
    items[last].holder = bidder;
}

bool assign_best(const float *gains, int rows, int columns, int *column_of_row,
                 struct status *status) {
    bool rows_bid = rows <= columns;
    struct market market = {
        .gains = gains,
        .bidder_stride = rows_bid ? (size_t)columns : 1,
        .item_stride = rows_bid ? 1 : (size_t)columns,
        .item_count = MAX(rows, columns),
    };
    market.items = calloc((size_t)market.item_count + 1, sizeof *market.items);
    if (!market.items)
        return FAIL_MEMORY(status);
    for (int i = 0; i < market.item_count; i++)
        market.items[i].holder = -1;
    for (int bidder = 0; bidder < MIN(rows, columns); bidder++)
        add_bidder(&market, bidder);

    for (int row = 0; row < rows; row++)
        column_of_row[row] = -1;
    for (int i = 0; i < market.item_count; i++) {
        int holder = market.items[i].holder;
        int row = rows_bid ? holder : i, column = rows_bid ? i : holder;
        if (holder >= 0 && gains[(size_t)row * columns + column] > 0)
            column_of_row[row] = column;
    }
    free(market.items);
    return true;
}
