//! Whether one domain can vouch for another.

/// As in DMARC's relaxed mode: the two canonical names have the same registered domain.
pub fn are_aligned(one: &str, other: &str) -> bool {
    let owner = |name| psl::domain_str(name).unwrap_or(name);
    !one.is_empty() && owner(one) == owner(other)
}

/// Whether the name ends in a top-level domain that exists.
pub fn has_known_suffix(name: &str) -> bool {
    psl::suffix(name.to_lowercase().as_bytes()).is_some_and(|suffix| suffix.is_known())
}

#[cfg(test)]
mod tests {
    use super::are_aligned;

    #[test]
    fn domains_of_one_owner_are_aligned() {
        assert!(are_aligned("mail.example.co.uk", "news.example.co.uk"));
        assert!(are_aligned("example.com", "a.b.example.com"));
        assert!(!are_aligned("one.co.uk", "other.co.uk"));
        assert!(!are_aligned("co.uk", "example.co.uk"));
        assert!(!are_aligned("ann.github.io", "bob.github.io"));
        assert!(!are_aligned("", ""));
    }
}
