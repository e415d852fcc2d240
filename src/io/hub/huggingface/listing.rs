//! Lists a dataset's files through the Hub's API, and keeps the list in the cache.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde::Deserialize;
use ureq::Body;
use ureq::http::{Method, Response};
use url::Url;

use crate::io::files::{ignore_missing, unwritable};
use crate::io::http::header;
use crate::io::hub::client::Client;
use crate::io::hub::{is_plain, is_relative, write_making_folders};
use crate::msg;
use crate::util::i18n::Message;

/// The revision in which the Hub keeps its own Parquet copy of a dataset.
const CONVERTED: &str = "refs/convert/parquet";
/// A cache file has the commit and then each file, one on each line. The cached files alone do not
/// show whether the dataset is complete. This one holds a listing from the `tree` route.
const TREE_FILE: &str = ".nibble-tree";
/// This cache file holds a listing from `siblings` alone, as the first release wrote it.
const SIBLINGS_FILE: &str = ".nibble-files";

#[derive(Clone, PartialEq)]
pub struct Listing {
    pub commit: String,
    pub names: BTreeSet<String>,
    /// Whether the `tree` route was read. The `siblings` of a large repository are cut short.
    is_from_tree: bool,
}

#[derive(Deserialize)]
struct DatasetInfo {
    sha: String,
    #[serde(default)]
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

#[derive(Deserialize)]
struct TreeEntry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
}

/// Returns `None` if the dataset has no such revision.
fn dataset_info(client: &Client, id: &str, revision: &str) -> Result<Option<DatasetInfo>, Message> {
    let url =
        client.url(&format!("api/datasets/{id}/revision/{}", revision.replace('/', "%2F")))?;
    let (_, mut response) = client.request(Method::GET, url, 0)?;
    match (response.status().as_u16(), header(&response, "x-error-code")) {
        (200, _) => serde_json::from_slice(&client.read_body(&mut response)?)
            .map_err(|error| client.unreachable(error)),
        (_, Some("RevisionNotFound")) => Ok(None),
        _ => Err(client.refusal(&format!("datasets/{id}"), &mut response)),
    }
}

/// Returns the target of the `Link` header's `next` relation.
fn next_link(response: &Response<Body>) -> Option<&str> {
    let values = response.headers().get_all("link").iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split('<')).find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        parameters.replace(['"', ' '], "").contains("rel=next").then_some(target)
    })
}

/// Returns the files on all pages of the `tree` route, or `None` if the endpoint lacks that route.
fn tree(client: &Client, id: &str, commit: &str) -> Result<Option<Vec<String>>, Message> {
    let mut url = client.url(&format!("api/datasets/{id}/tree/{commit}?recursive=true"))?;
    let mut visited = BTreeSet::<Url>::new();
    let mut names = Vec::new();
    while visited.insert(url.clone()) {
        let (answered, mut response) = client.request(Method::GET, url, 0)?;
        let page: Result<Vec<TreeEntry>, String> = match response.status().as_u16() {
            200 => serde_json::from_slice(&client.read_body(&mut response)?)
                .map_err(|error| error.to_string()),
            status => Err(format!("HTTP {status}")),
        };
        let entries = match page {
            Ok(entries) => entries,
            // Without the route, a mirror answers with an error or with a page of its website.
            Err(_) if visited.len() == 1 => return Ok(None),
            Err(detail) => return Err(client.unreachable(detail)),
        };
        names
            .extend(entries.into_iter().filter(|entry| entry.kind == "file").map(|file| file.path));
        let Some(link) = next_link(&response) else { return Ok(Some(names)) };
        let next = answered.join(link).map_err(|error| client.unreachable(error))?;
        // A mirror passes on links that lead to the Hub itself, so only the cursor is taken.
        url = answered;
        url.set_query(next.query());
    }
    Err(client.unreachable("the pages of the file listing repeat"))
}

impl Listing {
    /// Lists a dataset. One that has a loading script is taken from the Hub's Parquet copy.
    pub fn of_dataset(
        client: &Client,
        id: &str,
        cached: Option<&Listing>,
    ) -> Result<Listing, Message> {
        let main = Listing::fetch(client, id, "main", cached)?
            .ok_or_else(|| msg!("hub-no-revision", id = id, revision = "main"))?;
        if !main.names.contains(&format!("{}.py", id.rsplit('/').next().unwrap_or_default())) {
            return Ok(main);
        }
        Ok(Listing::fetch(client, id, CONVERTED, cached)?.unwrap_or(main))
    }

    /// Lists a revision, or returns `None` if the dataset has no such revision. A commit never
    /// changes, so `cached` spares the pages of one that was listed in full.
    fn fetch(
        client: &Client,
        id: &str,
        revision: &str,
        cached: Option<&Listing>,
    ) -> Result<Option<Listing>, Message> {
        let info = dataset_info(client, id, revision)?;
        let Some(info) = info.filter(|info| is_plain(&info.sha) && !info.sha.contains('/')) else {
            return Ok(None);
        };
        if let Some(cached) =
            cached.filter(|cached| cached.is_from_tree && cached.commit == info.sha)
        {
            return Ok(Some(cached.clone()));
        }
        let tree = tree(client, id, &info.sha)?;
        let is_from_tree = tree.is_some();
        // The siblings still count, since a mirror may give only the first page of the tree.
        let siblings = info.siblings.into_iter().map(|file| file.rfilename);
        let names = siblings.chain(tree.into_iter().flatten());
        let names = names.filter(|name| is_relative(name) && !name.contains('\n')).collect();
        Ok(Some(Listing { commit: info.sha, names, is_from_tree }))
    }

    pub fn read_cached(folder: &Path) -> Option<Listing> {
        [TREE_FILE, SIBLINGS_FILE].into_iter().find_map(|file| {
            let text = fs::read_to_string(folder.join(file)).ok()?;
            let mut lines = text.strip_suffix("\n\n")?.split('\n').map(str::to_owned);
            let commit = lines.next()?;
            Some(Listing { commit, names: lines.collect(), is_from_tree: file == TREE_FILE })
        })
    }

    pub fn write_to_cache(&self, folder: &Path) -> Result<(), Message> {
        let [own, other] =
            if self.is_from_tree { [TREE_FILE, SIBLINGS_FILE] } else { [SIBLINGS_FILE, TREE_FILE] };
        let lines =
            Vec::from_iter([&self.commit].into_iter().chain(&self.names).map(String::as_str));
        // The empty line shows that the list is whole.
        write_making_folders(&folder.join(own), &(lines.join("\n") + "\n\n"))?;
        ignore_missing(fs::remove_file(folder.join(other)))
            .map_err(|error| unwritable(folder, error))
    }
}
