use super::ways_out::is_metadata_service;

#[test]
fn a_link_local_address_is_never_offered() {
    let rules = ["169.254.0.9:80", "169.254.0.9", "[fe80::1]:80", "[fe80::1]", "10.0.0.1:80", "a.example:80"];
    assert_eq!(rules.map(|rule| is_metadata_service(&rule.parse().unwrap())), [true, true, true, true, false, false]);
}
