//! What `symheap bench put-burst` counts.

use crate::symheap;

#[test]
fn a_burst_of_small_puts_shares_its_doorbells_and_completions() {
    for doorbell in ["blueflame", "record"] {
        let options = "-n 2 --driver nvidia --link ibgda --sizes 8,64 --iters 1 --json";
        let printed = symheap(&[], &format!("bench put-burst {options} --doorbell {doorbell}"));
        let rows =
            Vec::from_iter(printed.lines().map(|it| it.parse::<serde_json::Value>().unwrap()));
        assert_eq!(rows.len(), 2, "{printed}");
        for (row, key) in
            rows.iter().flat_map(|row| [(row, "doorbells_per_put"), (row, "completions_per_put")])
        {
            assert!((0.001..0.1).contains(&row[key].as_f64().unwrap()), "{row}");
        }
    }
}
