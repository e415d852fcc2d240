//! Searches for jobs. Only an index is searched, so that it stays quick with many.

use sqlx::{QueryBuilder, Sqlite, query_as};

use super::case_folding::any_case;
use super::{Job, JobId, Status, Store};

#[derive(Clone, Default)]
pub struct Listing {
    pub status: Option<Status>,
    pub owner: Option<String>,
    pub tag: Option<String>,
    /// Each word must be in the job's number, name, task, model, data, tags or notes.
    pub words: Vec<String>,
    pub cursor: Option<JobId>,
    pub limit: u32,
}

impl Store {
    /// Returns one page of jobs, newest first, with the cursor of the next page.
    pub async fn page(&self, listing: &Listing) -> sqlx::Result<(Vec<Job>, Option<JobId>)> {
        let mut search =
            QueryBuilder::<Sqlite>::new("SELECT id FROM jobs INDEXED BY jobs_listed WHERE id <= ");
        search.push_bind(listing.cursor.unwrap_or(JobId::MAX));
        if let Some(status) = listing.status {
            search.push(" AND status = ").push_bind(status);
        }
        if let Some(owner) = &listing.owner {
            search
                .push(" AND owner_id = ")
                .push_bind(self.user_named(owner).await?.map(|user| user.id));
        }
        if let Some(tag) = &listing.tag {
            search
                .push(
                    " AND tags != '[]' AND EXISTS (SELECT 1 FROM json_each(tags) WHERE value GLOB ",
                )
                .push_bind(any_case(tag))
                .push(")");
        }
        for word in &listing.words {
            if let Some(id) = word.strip_prefix('#').and_then(|number| number.parse::<JobId>().ok())
            {
                search.push(" AND id = ").push_bind(id);
                continue;
            }

            search
                .push(" AND concat_ws(' ', '#' || id, words, tags, notes) GLOB ")
                .push_bind(format!("*{}*", any_case(word)));
        }
        search.push(" ORDER BY id DESC LIMIT ").push_bind(listing.limit + 1);
        let mut ids: Vec<JobId> = search.build_query_scalar().fetch_all(&self.readers).await?;
        let next = (ids.len() > listing.limit as usize).then(|| ids.pop()).flatten();
        Ok((self.jobs(&ids).await?, next))
    }

    /// Returns the number of jobs in each status that any job has.
    pub async fn counts(&self) -> sqlx::Result<Vec<(Status, u64)>> {
        query_as("SELECT status, count(*) FROM jobs GROUP BY status").fetch_all(&self.readers).await
    }
}
