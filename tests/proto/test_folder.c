#include <criterion/criterion.h>

#include "base/macros.h"
#include "base/random.h"
#include "proto/folder.h"

TestSuite(folder, .timeout = 60);

Test(folder, names_are_in_the_order_that_people_count) {
    static const char *const names[] = {
        "0.png",  "01.png", "1.png",  "2.png", "10.png", "99999999999999999999.png",
        "a.png",  "a2.png", "A3.png", "a03b2", "a3b10",  "a100000000000000000000.png",
        "B1.png", "b1.png",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        for (size_t j = 0; j < COUNT_OF(names); j++) {
            int order = folder_compare_names(names[i], names[j]);
            cr_expect((order < 0) == (i < j) && (order > 0) == (i > j), "%s, %s", names[i],
                      names[j]);
        }
}

Test(folder, the_order_of_names_is_transitive) {
    struct random random = {7};
    for (int round = 0; round < 100000; round++) {
        char names[3][5] = {0};
        for (int i = 0; i < 3; i++)
            for (int length = random_below(&random, 5); length > 0; length--)
                names[i][length - 1] = "0019aA._"[random_below(&random, 8)];
        if (folder_compare_names(names[0], names[1]) < 0 &&
            folder_compare_names(names[1], names[2]) < 0 &&
            folder_compare_names(names[0], names[2]) >= 0)
            cr_assert_fail("%s, %s, %s", names[0], names[1], names[2]);
    }
}
