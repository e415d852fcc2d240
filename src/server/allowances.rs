//! Validates entries of the admin's allowlists, and checks webhook URLs against them to prevent
//! SSRF.

use nibble::io::files::absolute;
use nibble::msg;
use nibble::util::i18n::{Message, excerpt, list};
use url::Url;

use crate::store::Allowed;

/// Returns the canonical form of an allowlist entry, in which it is stored.
pub fn settle(kind: Allowed, typed: &str) -> Result<String, Message> {
    let typed = typed.trim();
    match kind {
        Allowed::Folder => {
            let folder = absolute(typed)
                .canonicalize()
                .ok()
                .filter(|path| !typed.is_empty() && path.is_dir());
            folder
                .map(|path| path.display().to_string())
                .ok_or_else(|| msg!("allow-no-folder", path = excerpt(typed)))
        }
        Allowed::Webhook => {
            let url = parse(typed)?;
            if url.query().is_some() { Err(msg!("allow-has-query")) } else { Ok(url.into()) }
        }
    }
}

/// Parses a webhook URL. No error repeats the URL, since it may hold a secret.
fn parse(typed: &str) -> Result<Url, Message> {
    let is_plain = |url: &Url| {
        // Some servers take these for a slash, or for the end of a `..`.
        let hides_steps =
            ["%2f", "%5c", "..;"].iter().any(|sign| url.path().to_lowercase().contains(sign));
        ["http", "https"].contains(&url.scheme())
            && url.username().is_empty()
            && url.password().is_none()
            && !hides_steps
    };
    let mut url =
        Url::parse(typed).ok().filter(is_plain).ok_or_else(|| msg!("webhook-bad-address"))?;
    url.set_fragment(None);
    Ok(url)
}

/// Returns a URL's origin, which is the part that anyone may see.
pub fn origin(url: &str) -> String {
    Url::parse(url).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
}

/// Returns the URL as it will be called, if it lies under an allowed one.
pub fn admit_webhook(typed: &str, allowed: &[String]) -> Result<String, Message> {
    let url = parse(typed)?;
    let is_below = |base: Url| {
        let rest = url.path().strip_prefix(base.path().trim_end_matches('/'));
        base.origin() == url.origin()
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let mut origins = Vec::from_iter(allowed.iter().map(|base| origin(base)));
    origins.dedup();
    match allowed.iter().filter_map(|base| Url::parse(base).ok()).any(is_below) {
        true => Ok(url.into()),
        false if allowed.is_empty() => Err(msg!("webhook-none-allowed")),
        false => Err(msg!("webhook-not-allowed", origins = list(origins))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_lies_below_an_allowed_address_is_admitted() {
        let allowed = [settle(Allowed::Webhook, "https://Hooks.test/team").unwrap()];
        for url in ["https://hooks.test/team", "https://HOOKS.test:443/team/a?key=b"] {
            assert!(admit_webhook(url, &allowed).is_ok(), "{url}");
        }
        let paths = [
            "/teams",
            "/team/../a",
            "/team/%2e%2e/a",
            "/team/..%2Fa",
            ":444/team",
            ".other.test/team",
            "@other.test/team",
        ];
        for url in paths
            .map(|rest| format!("https://hooks.test{rest}"))
            .into_iter()
            .chain(["http://hooks.test/team".into()])
        {
            assert!(admit_webhook(&url, &allowed).is_err(), "{url}");
        }
    }
}
