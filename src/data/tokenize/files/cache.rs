//! An LRU cache of parsed tokenizers, so that repeated checks and previews parse a file only once.
//!
//! The key is a hash of the file's content, and never a path or a revision. A changed file is thus
//! never served stale, and a caller gets only a tokenizer whose file it was itself allowed to read.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use lru::LruCache;
use sha2::{Digest, Sha256};
use tokenizers::Tokenizer;

const MAX_ENTRIES: usize = 4;
/// The most JSON that the cached tokenizers may come from together. It stands in for their size in
/// memory, which the `tokenizers` crate does not report.
const MAX_JSON_BYTES: usize = 40 << 20;

/// The process has one cache, since a `TokenizerGroup` lives for only one check, preview or job.
pub static CACHE: LazyLock<TokenizerCache> =
    LazyLock::new(|| TokenizerCache::new(MAX_ENTRIES, MAX_JSON_BYTES));

pub struct TokenizerCache {
    entries: Mutex<Entries>,
    max_entries: usize,
    max_json_bytes: usize,
}

type Entries = LruCache<[u8; 32], Entry>;

struct Entry {
    tokenizer: Arc<Tokenizer>,
    json_bytes: usize,
}

impl TokenizerCache {
    fn new(max_entries: usize, max_json_bytes: usize) -> TokenizerCache {
        TokenizerCache { entries: Mutex::new(LruCache::unbounded()), max_entries, max_json_bytes }
    }

    /// Returns the tokenizer that `json`, the content of a `tokenizer.json`, defines. One that
    /// exceeds the byte limit by itself is parsed every time.
    pub fn get_or_parse(&self, json: &[u8]) -> tokenizers::Result<Arc<Tokenizer>> {
        let key: [u8; 32] = Sha256::digest(json).into();
        if let Some(entry) = self.lock().get(&key) {
            return Ok(Arc::clone(&entry.tokenizer));
        }
        // The lock is free meanwhile, so that a large file does not hold up other requests.
        let tokenizer = Arc::new(Tokenizer::from_bytes(json)?);
        if json.len() <= self.max_json_bytes {
            self.insert(key, Entry { tokenizer: Arc::clone(&tokenizer), json_bytes: json.len() });
        }
        Ok(tokenizer)
    }

    fn insert(&self, key: [u8; 32], entry: Entry) {
        let total_bytes =
            |entries: &Entries| entries.iter().map(|(_, entry)| entry.json_bytes).sum::<usize>();
        let mut entries = self.lock();
        entries.put(key, entry);
        while entries.len() > self.max_entries || total_bytes(&entries) > self.max_json_bytes {
            entries.pop_lru();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().expect("no holder panics")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns a `tokenizer.json` whose vocabulary is one word.
    fn definition(word: &str) -> Vec<u8> {
        let model = json!({"type": "WordLevel", "vocab": {word: 0}, "unk_token": word});
        json!({"model": model}).to_string().into_bytes()
    }

    fn load(cache: &TokenizerCache, word: &str) -> Arc<Tokenizer> {
        cache.get_or_parse(&definition(word)).unwrap()
    }

    #[test]
    fn the_same_content_is_a_hit_and_other_content_of_the_same_size_is_a_miss() {
        let cache = TokenizerCache::new(2, usize::MAX);
        let first = load(&cache, "a");
        assert!(Arc::ptr_eq(&first, &load(&cache, "a")));
        assert_eq!(load(&cache, "b").id_to_token(0).as_deref(), Some("b"));
    }

    #[test]
    fn either_limit_evicts_the_least_recently_used() {
        let size = definition("a").len();
        for cache in [TokenizerCache::new(2, usize::MAX), TokenizerCache::new(9, 2 * size)] {
            let [a, b] = ["a", "b"].map(|word| load(&cache, word));
            load(&cache, "a");
            load(&cache, "c");
            assert_eq!(Arc::strong_count(&b), 1, "the cache has let go of it");
            assert!(Arc::ptr_eq(&a, &load(&cache, "a")));
        }
    }

    #[test]
    fn an_oversized_or_broken_file_is_not_kept_and_evicts_nothing() {
        let cache = TokenizerCache::new(1, definition("a").len());
        let kept = load(&cache, "a");
        let oversized = load(&cache, "longer");
        assert_eq!(Arc::strong_count(&oversized), 1);
        assert!(cache.get_or_parse(b"{").is_err());
        assert!(Arc::ptr_eq(&kept, &load(&cache, "a")));
    }
}
