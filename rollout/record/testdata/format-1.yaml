# A record as format 1 stores it. Every later release must open it: never edit it.
apiVersion: v1
binaryData:
  history: H4sIAAAAAAAA/0SOsUrGQBCE32XqEy7abS1WVvJXisXGW8PxX3bDZUMMIe8udwjCFLPz7cB8nNBtHqWChoB71gRCldW5OgJWZxcQnk0FAeMB0q2UDqpLe44xDg9dtxip6701xT3rtILO7ouAYsDMP688davmb8LpeLHa71Q56y3PYpv3YCz2dZf0H10Be9Zke8eTqFT2bPpXt2Vpi064ORfQU0Bqu+kx4JtzaXC4rs/fAAAA//8ZO9lN9AAAAA==
  hosts.0: H4sIAAAAAAAA/3SQwW6DMBBE/2XOjmQTCI3PUc+V2lOrHha8Agu6RrbTVIr49wqiNlxys/fNamfm4wqhL4YFQWEKDhZn76DQ9iQdwxqFqae0SJ7Jj7ywlClmXrSFLuqdNjtdvJnCam21focCi3uAzYIbSjx6YdgrBgkXgc3xzAqZmpET7F7B+Y5ThjVPZXmoy1LX+1ofq8ocTKUw+oFfmOPfYhPDwLK69eL4B/Y4K0RenaZ1fqF02pyKdH/yN9/y3P4S8hK3jZR6dpjVf0kN7m2cgvCWtRv2msM0eem23GH+/A0AAP//2OhxBm8BAAA=
data:
  format: "1"
  healing: '{"tries":{"restart/a":{"count":2,"last":"2027-01-02T12:00:00Z","evidence":"log"}},"silences":{"a":"2027-01-02T12:00:00Z"}}'
  rollout: '{"number":2,"kind":"upgrade","state":"Halted","reason":"a failed","by":["ann
    on laptop"],"started":"2027-01-02T12:00:00Z","ended":"2027-01-02T13:00:00Z","selection":"--shard
    0","settings":{"settle":1000000000,"maxLag":60000000000,"notReadyFor":3600000000000,"allowDowntime":true,"waivers":[{"rule":"backup","scope":"a"}],"maxUnavailable":"25%","maxFailures":1,"soak":60000000000,"pauseAfterCanary":true,"drainTimeout":1000000000,"stopTimeout":60000000000,"blockedTimeout":3600000000000,"checkSQL":"SELECT
    1","podStatusOnly":true},"forced":true,"recovery":true,"canary":"b","soaked":true,"window":4,"generation":7,"operator":"0.27.1","edits":[{"op":"add","path":"/image","value":"server:25.8"}],"tookOver":true,"origin":[{"name":"server","containers":[{"name":"clickhouse","main":true,"image":"server:25.3","pullPolicy":"Always","requests":{"memory":"1Gi"},"limits":{"memory":"1Gi"}}]}],"changes":[{"from":null,"to":[{"name":"setup","init":true,"image":"server:25.8"}]},{"from":[{"name":"clickhouse","main":true,"image":"server:25.3","pullPolicy":"Always","requests":{"memory":"1Gi"},"limits":{"memory":"1Gi"}}],"to":[{"name":"setup","init":true,"image":"server:25.8"}]}],"hostsDone":"2027-01-02T12:01:00Z","task":"task","waits":[{"host":"a","reason":"starting","since":"2027-01-02T12:00:00Z"}],"hostCount":4}'
  runner: ann on laptop
kind: ConfigMap
metadata:
  annotations:
    kubectl-clickhouse/request: '{"abort":true,"to":"ann on laptop","by":"bob on desk"}'
  name: kubectl-clickhouse.chi.events
