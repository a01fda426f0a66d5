#include <criterion/criterion.h>

#include "tests/support/rig.h"

TestSuite(owners, .timeout = 120);

static const struct scene person = {.patches = {{PAINT_RED, 8, 8, 16, 32}}};

Test(owners, the_engine_serves_owners_in_turn_and_then_their_sessions) {
    enum { SESSIONS = 12, FRAMES = 3, QUIET_FRAMES = 6, BATCH = 4 };
    const char *ids[SESSIONS] = {"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"};
    struct rig *rig = rig_open("memory", (struct service_limits){0});
    blob_engine_hold(rig->engine, true);
    rig->owner = "busy";
    for (int i = 0; i < SESSIONS; i++)
        rig_create(rig, ids[i], "{}");
    rig_send(rig, "a", person, " ");
    rig_wait_for_runs(rig, 1);
    struct answer *busy[SESSIONS][FRAMES], *quiet[QUIET_FRAMES];
    for (int i = 0; i < SESSIONS; i++)
        for (int k = 0; k < FRAMES; k++)
            busy[i][k] = rig_send(rig, ids[i], person, " ");
    rig->owner = "quiet";
    rig_create(rig, "a", "{}");
    for (int k = 0; k < QUIET_FRAMES; k++)
        quiet[k] = rig_send(rig, "a", person, " ");
    rig_idle(rig, 1000); // for them to be prepared

    // Half of each batch is the quiet owner's, and no session of the other is served twice.
    int runs = 1 + 2 * QUIET_FRAMES / BATCH;
    blob_engine_hold_after(rig->engine, runs);
    expect_json(quiet[QUIET_FRAMES - 1], "{'frame': %d}", QUIET_FRAMES - 1);
    for (int i = 0; i < SESSIONS; i++)
        cr_assert(!busy[i][1]->done);
    blob_engine_hold(rig->engine, false);
    expect_json(busy[SESSIONS - 1][FRAMES - 1], "{'frame': %d}", FRAMES - 1);
    rig_close(rig);
}
