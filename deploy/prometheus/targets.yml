# One target for each replica. A replica reports for all of its workers.
- targets: ["segb:8000"]
