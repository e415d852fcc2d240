//! The metadata that the queue keeps beside a job's parameters. No trainer sees it, since a
//! webhook's address may hold a secret.

use std::sync::LazyLock;

use super::{Field, Values, entries};
use crate::util::error::{AtField, Diagnostics};

group! {
    JobMetadata {
        #[schemars(length(max = 400), extend("x-list" = true))]
        tags: Option<String> = None,
        #[schemars(length(max = 4000), extend("x-multiline" = true))]
        notes: Option<String> = None,
        #[schemars(length(max = 2000))]
        webhook_url: Option<String> = None,
        #[schemars(range(min = 1))]
        after: Option<u32> = None,
    }
}

impl JobMetadata {
    pub fn fields() -> &'static [Field] {
        static FIELDS: LazyLock<Vec<Field>> =
            LazyLock::new(|| Field::of_group::<JobMetadata>("filing"));
        &FIELDS
    }

    /// Takes the metadata out of `values`, and leaves the parameters.
    pub fn take(values: &mut Values, diagnostics: &mut Diagnostics) -> JobMetadata {
        let own = JobMetadata::fields().iter().filter_map(|field| {
            let given = values.shift_remove(&field.name)?;
            Some((field.name.clone(), diagnostics.keep(field.read(&given).at(&field.name))?))
        });
        serde_json::from_value(own.collect()).expect("each value was checked")
    }

    /// Returns the distinct tags, in the order given.
    pub fn tags(&self) -> Vec<&str> {
        let mut tags = Vec::<&str>::new();
        for tag in entries(self.tags.as_deref().unwrap_or_default()) {
            if tags.iter().all(|known| known.to_lowercase() != tag.to_lowercase()) {
                tags.push(tag);
            }
        }
        tags
    }
}
