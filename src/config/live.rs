//! The `[live]` section.

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LiveSettings {}

/// The name of the list that holds the entries made with `add`.
pub const LIVE_LIST: &str = "live";

impl LiveSettings {
    /// Checks the section and makes its paths absolute.
    pub(super) fn complete(&mut self, _base: &std::path::Path) -> anyhow::Result<()> {
        Ok(())
    }
}
