//! Finds what breaks a system by itself. It learns the calls of each route, fails each call in each
//! way, and infers a map, findings and a model from what happens.
//!
//! Every experiment is a short run of a [`System`], which may be a real one or a simulated one.
//!
//! This crate is internal to GMAP.

mod background;
mod bursts;
mod candidates;
mod client_faults;
mod confirmation;
mod discovery;
mod evidence;
mod experiments;
mod findings;
mod ledger;
mod measurements;
mod model;
mod omissions;
mod patterns;
mod progress;
mod readiness;
mod repeats;
mod results;
mod route;
mod sampling;
mod scenarios;
mod structure;
mod study;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use gmap_scenario::engine::System;
use gmap_scenario::judge::Verdict;
use gmap_scenario::plan::{Plan, Scenario, Target, Time, WrittenPhase};

use self::bursts::{Bursts, Bystander};
pub use self::evidence::{CallName, Evidence, Span};
use self::experiments::{Experiments, Health};
use self::findings::{Explored, FindingKey};
use self::measurements::Study;
pub use self::omissions::{Gap, Omission};
pub use self::progress::{Progress, Stage};
use self::readiness::is_optional_everywhere;
pub use self::results::{Exploration, Finding, RouteResult};
use self::route::Route;

/// Beyond this many calls for one route, an exploration would take too long.
const MAX_CALLS: usize = 200;

/// It keeps what it has found, even if its work is cancelled or fails.
pub struct Explorer {
    input: Scenario,
    plan: Arc<Plan>,
    patience: f64,
    only: Option<Target>,
    routes: Vec<Explored>,
    experiments: usize,
}

impl Explorer {
    /// `patience` is how long a hung call is awaited. The phases and expectations of `input` are not used.
    pub fn new(input: Scenario, patience: Duration) -> Result<Self> {
        let mut scenario = input.clone();
        scenario.expect.clear();
        for load in &mut scenario.load {
            // A client that leaves would end a hung call, which would look like a timeout of the service.
            (load.during, load.arrivals, load.timeout) = (None, None, None);
        }
        scenario.phases = vec![WrittenPhase {
            length: Time(Duration::from_secs(1)),
            ..WrittenPhase::default()
        }];
        Ok(Self {
            input,
            plan: Plan::new(scenario)?,
            patience: patience.as_secs_f64(),
            only: None,
            routes: Vec::new(),
            experiments: 0,
        })
    }

    /// Fails only the calls to or from the service with this name.
    pub fn restrict_to(&mut self, name: &str) -> Result<()> {
        self.only = Some(
            self.plan
                .find_service(name)
                .map_err(|problem| anyhow!(problem))?,
        );
        Ok(())
    }

    /// The system to start.
    pub fn plan(&self) -> Arc<Plan> {
        Arc::clone(&self.plan)
    }

    pub async fn explore(
        &mut self,
        system: &mut impl System,
        progress: &dyn Progress,
    ) -> Result<()> {
        let mut experiments = Experiments {
            system,
            progress,
            suspects: Vec::new(),
            patience: self.patience,
            count: &mut self.experiments,
            is_broken: false,
            expects_harm: false,
            has_retry_budget: false,
            only: self.only,
            clients_without_timeout: Vec::new(),
        };
        for (index, written) in self.plan.routes.iter().enumerate() {
            let mut route = Route::new(&self.plan, index);
            route.jobs = self
                .routes
                .first()
                .map_or(Vec::new(), |it| it.route.jobs.clone());
            experiments.sample(&mut route).await?;
            progress.learned(&written.title(), route.calls.len());
            self.routes.push(Explored {
                route,
                studies: Vec::new(),
                tested: Vec::new(),
            });
        }
        ensure!(
            self.routes.iter().any(|it| !it.route.calls.is_empty()),
            "no request made a call that the proxies saw, so nothing was tried. Does the service use their \
             addresses? If a cache answers, put {{n}} in the URL, so that each request differs"
        );
        let involves = |it: &Explored| {
            (0..it.route.calls.len()).any(|call| it.route.involves(call, self.only))
        };
        ensure!(
            self.routes.iter().any(involves),
            "--only: no healthy request makes a call to or from that service"
        );
        let mut known = Vec::new();
        for explored in &mut self.routes {
            experiments
                .explore_route(explored, &self.input, &known)
                .await?;
            known.extend(explored.keys());
        }
        for stage in [Stage::ClientFaults, Stage::Bursts] {
            experiments
                .go_through_calls(stage, &mut self.routes, &self.input)
                .await?;
        }
        Ok(())
    }

    /// `None` if no call was found.
    pub fn results(&self) -> Option<Exploration> {
        let has_calls = self.routes.iter().any(|it| !it.route.calls.is_empty());
        let patience = Duration::from_secs_f64(self.patience);
        has_calls.then(|| {
            Exploration::new(
                &self.plan,
                &self.input,
                &self.routes,
                self.only,
                self.experiments,
                patience,
            )
        })
    }
}

impl<S: System> Experiments<'_, S> {
    async fn explore_route(
        &mut self,
        explored: &mut Explored,
        input: &Scenario,
        known: &[FindingKey],
    ) -> Result<()> {
        let mut first_new = 0;
        while first_new < explored.route.calls.len() && !self.is_broken {
            self.learn_structure(&mut explored.route, first_new).await?;
            let mut call = first_new;
            while call < explored.route.calls.len() && !self.is_broken {
                self.explore_call(explored, call, input, known).await?;
                call += 1;
            }
            // The healthy requests between experiments may have shown calls that few requests make.
            first_new = call;
            if !self.is_broken {
                self.add_healthy_calls(&mut explored.route, &[]).await?;
            }
        }
        Ok(())
    }

    async fn explore_call(
        &mut self,
        explored: &mut Explored,
        call: usize,
        input: &Scenario,
        known: &[FindingKey],
    ) -> Result<()> {
        let Explored { route, studies, .. } = explored;
        let plan = Arc::clone(&route.plan);
        ensure!(
            route.calls.len() <= MAX_CALLS,
            "a request of {} makes over {MAX_CALLS} different calls",
            plan.routes[route.index].name
        );
        studies.resize_with(route.calls.len(), Study::default);
        if !route.involves(call, self.only) {
            return Ok(());
        }
        self.turn_to(explored, call);
        self.study(&mut explored.route, &mut explored.studies, call)
            .await?;
        self.test_and_tell(explored, call, input, known).await
    }

    /// These need the whole map, and a burst may open a breaker. So they come after the basic faults of every route.
    async fn go_through_calls(
        &mut self,
        stage: Stage,
        routes: &mut [Explored],
        input: &Scenario,
    ) -> Result<()> {
        self.progress.began(stage);
        let mut bursts = Bursts::default();
        let calls = routes.iter().flat_map(|it| {
            (0..it.route.calls.len())
                .filter(|call| it.is_tried(*call))
                .map(|call| (it.route.index, call))
        });
        for (index, call) in Vec::from_iter(calls) {
            if self.is_broken {
                break;
            }
            let known = Vec::from_iter(routes.iter().flat_map(Explored::keys));
            let (_, dependency) = routes[index].route.client(call);
            let (is_optional, bystanders) = (
                is_optional_everywhere(routes, dependency),
                Bystander::all(routes, dependency),
            );
            let explored = &mut routes[index];
            self.turn_to(explored, call);
            match stage {
                _ if !explored.route.calls[call].is_steady() => {}
                Stage::ClientFaults => {
                    self.repeat_failed_requests(explored, call).await?;
                    if is_optional {
                        self.probe_readiness(explored, call).await?;
                    }
                    self.try_client_faults(explored, call, &known).await?;
                }
                Stage::Bursts => {
                    self.try_bursts(explored, call, &bystanders, &mut bursts)
                        .await?
                }
            }
            self.test_and_tell(explored, call, input, &known).await?;
            explored.studies[call].is_finished = stage == Stage::Bursts && !self.is_broken;
        }
        Ok(())
    }

    /// Notes which services the next experiments may harm.
    fn turn_to(&mut self, Explored { route, studies, .. }: &Explored, call: usize) {
        let same_client = (0..studies.len()).filter(|it| route.client(*it) == route.client(call));
        let mut on_the_way = route.ancestors(call).into_iter().chain(same_client);
        self.expects_harm =
            on_the_way.any(|it| matches!(studies[it].harm, Some((_, Health::Stuck))));
        self.suspects = route.callers_on_the_way_to(call);
    }

    async fn test_and_tell(
        &mut self,
        explored: &mut Explored,
        call: usize,
        input: &Scenario,
        known: &[FindingKey],
    ) -> Result<()> {
        let earlier = explored.tested.len();
        self.test_candidates(explored, input, known).await?;
        let new = explored.tested[earlier..]
            .iter()
            .filter(|it| it.verdict == Verdict::Broken);
        let ids = Vec::from_iter(new.map(|it| it.candidate.kind.id()));
        let (route, (from, to)) = (&explored.route, explored.route.client(call));
        let [from, to] = [from, Some(to)].map(|it| route.plan.name_of_caller(it));
        self.progress
            .studied(call + 1, route.calls.len(), from, to, &ids);
        Ok(())
    }
}
