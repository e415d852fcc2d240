//! An LRU cache of parsed tokenizers, so that repeated checks and previews parse a file only once.
//!
//! The key is a hash of the file's content, and never a path or a revision. A changed file is thus
//! never served stale, and a caller gets only a tokenizer whose file it was itself allowed to read.

use std::hash::Hash;
use std::sync::{Mutex, MutexGuard};

use lru::LruCache;
use sha2::{Digest, Sha256};

/// Maps a file's content, and the options `O` that it is loaded with, to a loaded `T`.
pub struct ContentCache<O, T> {
    entries: Mutex<Entries<O, T>>,
    max_entries: usize,
    max_file_bytes: usize,
}

type Key<O> = ([u8; 32], O);
type Entries<O, T> = LruCache<Key<O>, Entry<T>>;

struct Entry<T> {
    value: T,
    file_bytes: usize,
}

impl<O: Eq + Hash, T: Clone> ContentCache<O, T> {
    /// Makes a cache whose entries come from at most `max_file_bytes` of files together.
    pub fn new(max_entries: usize, max_file_bytes: usize) -> Self {
        ContentCache { entries: Mutex::new(LruCache::unbounded()), max_entries, max_file_bytes }
    }

    /// Returns the cached value, or calls `load`, which must depend on nothing but `content` and
    /// `options`. A file that exceeds the byte limit by itself is loaded every time.
    pub fn get_or_load<E>(
        &self,
        content: &[u8],
        options: O,
        load: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let key: Key<O> = (Sha256::digest(content).into(), options);
        if let Some(entry) = self.lock().get(&key) {
            return Ok(entry.value.clone());
        }
        // The lock is free meanwhile, so that a large file does not hold up other requests.
        let value = load()?;
        if content.len() <= self.max_file_bytes {
            self.insert(key, Entry { value: value.clone(), file_bytes: content.len() });
        }
        Ok(value)
    }

    fn insert(&self, key: Key<O>, entry: Entry<T>) {
        let total_bytes = |entries: &Entries<O, T>| {
            entries.iter().map(|(_, entry)| entry.file_bytes).sum::<usize>()
        };
        let mut entries = self.lock();
        entries.put(key, entry);
        while entries.len() > self.max_entries || total_bytes(&entries) > self.max_file_bytes {
            entries.pop_lru();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Entries<O, T>> {
        self.entries.lock().expect("no holder panics")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Cache = ContentCache<bool, String>;

    /// Asks for `content`, and returns whether the cache served it without loading.
    fn hits(cache: &Cache, content: &str, option: bool) -> bool {
        let mut is_hit = true;
        let value = cache.get_or_load(content.as_bytes(), option, || {
            is_hit = false;
            Ok::<_, ()>(content.to_owned())
        });
        assert_eq!(value.unwrap(), content);
        is_hit
    }

    #[test]
    fn only_the_same_content_with_the_same_options_is_a_hit() {
        let cache = Cache::new(9, usize::MAX);
        assert!(!hits(&cache, "a", false));
        assert!(hits(&cache, "a", false));
        assert!(!hits(&cache, "b", false));
        assert!(!hits(&cache, "a", true));
    }

    #[test]
    fn either_limit_evicts_the_least_recently_used() {
        for cache in [Cache::new(2, usize::MAX), Cache::new(9, 2)] {
            let outcomes = ["a", "b", "a", "c", "a", "b"].map(|text| hits(&cache, text, false));
            assert_eq!(outcomes, [false, false, true, false, true, false]);
        }
    }

    #[test]
    fn an_oversized_or_broken_file_is_not_kept_and_evicts_nothing() {
        let cache = Cache::new(1, 1);
        assert_eq!(["a", "long", "long"].map(|text| hits(&cache, text, false)), [false; 3]);
        assert!(cache.get_or_load(b"{", false, || Err(())).is_err());
        assert!(hits(&cache, "a", false));
    }
}
