//! The `[listen]` section.

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ListenSettings {}

impl ListenSettings {
    /// Checks the section and makes its paths absolute.
    pub(super) fn complete(&mut self, _base: &std::path::Path) -> anyhow::Result<()> {
        Ok(())
    }
}
