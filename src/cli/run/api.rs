//! What a run asks its daemon about itself.

use std::collections::HashSet;

use http::Method;
use serde::de::DeserializeOwned;

use crate::admin::{FailedUrls, LostList, RunReport};
use crate::cli::admin_client::{AdminClient, AdminError};
use crate::history::{RunId, UrlKey};

pub struct RunApi {
    pub admin: AdminClient,
    pub id: RunId,
}

impl RunApi {
    pub async fn report(&self) -> Result<RunReport, AdminError> {
        self.get("").await
    }

    pub async fn failed(&self) -> Result<FailedUrls, AdminError> {
        self.get("failed").await
    }

    pub async fn lost(&self) -> Result<LostList, AdminError> {
        self.get("lost").await
    }

    /// The daemon notes them from the first call on.
    pub async fn settled(&self, has_finished: bool) -> Result<HashSet<UrlKey>, AdminError> {
        self.get(if has_finished {
            "settled?finished"
        } else {
            "settled"
        })
        .await
    }

    async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, AdminError> {
        self.admin
            .json(
                Method::GET,
                &format!("/api/runs/{}/{route}", self.id.expose()),
            )
            .await
    }
}
