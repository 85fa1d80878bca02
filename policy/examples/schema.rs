//! Prints `packaging/policy.schema.json`.

fn main() {
    print!("{}", bulkhead_policy::schema::text());
}
