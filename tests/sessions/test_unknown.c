// How unknown objects give way to known ones, on instances that are made up.
#include <criterion/criterion.h>

#include "base/random.h"
#include "tests/support/film.h"

TestSuite(unknown, .timeout = 60);

#define STRANGER(left, ...) THING(left, .class_index = ENGINE_UNKNOWN, __VA_ARGS__)

static struct film open_film(enum tracker_kind tracker) {
    struct film film = film_start(tracker);
    film_set(&film, "{'unknown': true}");
    return film;
}

Test(unknown, keeps_its_id_under_every_tracker_and_ends_when_no_longer_wanted) {
    for (enum tracker_kind tracker = TRACKER_MATCH; tracker <= TRACKER_ROVIS; tracker++) {
        struct film film = open_film(tracker);
        cr_assert_str_eq(SHOOT(&film, STRANGER(10, .look = 1)), "1@10 ");
        film_reload(&film, &film_model);
        cr_assert_str_eq(SHOOT(&film, STRANGER(13, .look = 1, .score = 0.3f)), "1@13 ");
        cr_assert_str_eq(film.result.instances[0].label, "unknown");
        film_set(&film, "{'unknown': false}");
        cr_assert_str_eq(SHOOT(&film, STRANGER(13, .look = 1)), "");
        cr_assert_eq(film.result.ended_count, 1);
        film_end(&film);
    }
}

Test(unknown, is_no_copy_part_or_group_of_known_objects_even_unreported_ones) {
    struct film film = open_film(TRACKER_MATCH);
    film_set(&film, "{'classes': ['person']}");
    cr_assert_str_eq(
        SHOOT(&film, STRANGER(10, .score = 0.99f), {12, 50, 10, 10, .class_index = ENGINE_UNKNOWN},
              {10, 50, 80, 40, .class_index = ENGINE_UNKNOWN}, STRANGER(150, .look = 2),
              THING(10, .look = 1), THING(70, .look = 1), THING(150, .class_index = CAR)),
        "1@10 2@70 ");
    film_end(&film);
}

Test(unknown, a_track_passes_between_known_and_unknown_but_not_for_a_weak_guess) {
    struct film film = open_film(TRACKER_MATCH);
    SHOOT(&film, THING(10, .look = 1), STRANGER(100, .look = 2));
    cr_assert_str_eq(SHOOT(&film, STRANGER(12, .look = 1), STRANGER(102, .look = 2),
                           THING(104, .look = 2, .class_index = DOG, .score = 0.3f)),
                     "1@12 2@102 ");
    cr_assert_str_eq(film.result.instances[0].label, "person");
    for (int i = 0; i < 4; i++)
        cr_assert_str_eq(SHOOT(&film, THING(102, .look = 2, .class_index = DOG)), "2@102 ");
    cr_assert_str_eq(film.result.instances[0].label, "dog");
    film_end(&film);
}

Test(unknown, never_changes_a_known_mask_or_shares_a_pixel) {
    struct random random = {5};
    int trimmed = 0;
    for (int round = 0; round < 300; round++) {
        struct thing things[FILM_MOST];
        for (int i = 0; i < FILM_MOST; i++)
            things[i] = (struct thing){random_below(&random, 140),
                                       random_below(&random, 140),
                                       50,
                                       50,
                                       .class_index = random_below(&random, 3) - 1,
                                       .logit = random_uniform(&random, 1, 9)};
        struct film on = open_film(TRACKER_MATCH), off = film_start(TRACKER_MATCH);
        film_shoot(&on, things, FILM_MOST);
        film_shoot(&off, things, FILM_MOST);
        const struct result_instance *listed = on.result.instances;
        for (int i = 0; i < off.result.instance_count; i++)
            cr_assert(listed[i].area == off.result.instances[i].area &&
                      rle_overlap(&listed[i].mask, &off.result.instances[i].mask) ==
                          listed[i].area);
        for (int i = off.result.instance_count; i < on.result.instance_count; i++) {
            trimmed += listed[i].area < 2500;
            for (int k = 0; k < i; k++)
                cr_assert_eq(rle_overlap(&listed[i].mask, &listed[k].mask), 0, "round %d", round);
        }
        film_end(&on);
        film_end(&off);
    }
    cr_assert_gt(trimmed, 100);
}
