"""An ad engine that plays whole days against real servers."""

from loadtest.market import REQUESTS_A_DAY, CampaignDay


class Days:
    def __init__(self, period, campaigns=6):
        self.days = [CampaignDay(f"{period}-{seed}", period, seed) for seed in range(campaigns)]
        self.answers = []

    def play(self, ask, until=REQUESTS_A_DAY):
        """`ask` takes a step's requests and gives their answers."""
        while self.days[0].step < until:
            answers = ask([day.request() for day in self.days])
            for day, answer in zip(self.days, answers, strict=True):
                assert answer["spend_cap"] <= max(day.budget - day.totals["cost"], 0)
                day.play(answer["multiplier"], answer["spend_cap"])
            self.answers.append(answers)
        return self

    def forget(self, client):
        for day in self.days:
            client.delete(_path(day)).raise_for_status()
            client.delete(_path(day).partition("/periods/")[0]).raise_for_status()

    def stored_multipliers(self, client):
        histories = [client.get(_path(day)).json()["steps"] for day in self.days]
        return [[entry["multiplier"] for entry in step] for step in zip(*histories, strict=True)]

    @property
    def multipliers(self):
        return [[answer["multiplier"] for answer in step] for step in self.answers]


def one_by_one(client):
    return lambda requests: [client.post("/bid", json=each).raise_for_status().json() for each in requests]


def _path(day):
    return "/campaigns/{campaign_id}/periods/{period_id}".format(**day.request())
