use super::*;

#[test]
fn fingerprint_is_the_start_of_sha256() {
    let key = Key::parse("User@Example.COM").unwrap();
    assert_eq!(key.fingerprint().to_string(), "b4c9a289323b21a0");
}
