# A prefill instance of one pod, and a decode instance of two, whose second pod is headless. The engine is a stand-in,
# which a sandbox runs as local processes. Services carry no traffic there, so ask the pods that they select:
#
#   at() { kubectl get pods -l "llm-d.ai/role=$1" -o jsonpath='{.items[0].status.podIP}:8000'; }
#   curl -s -d 'hello moorage' "$(at prefill)" | curl -s -d @- "$(at decode)"
apiVersion: v1
kind: List
items:
  - apiVersion: moorage.dev/v1alpha1
    kind: Instance
    metadata: {name: prefill}
    spec: {model: shout, role: prefill, pods: 1}

  - apiVersion: moorage.dev/v1alpha1
    kind: Instance
    metadata: {name: decode}
    spec:
      model: shout
      role: decode
      pods: 2
      parallel: {pipeline: 2}
      readyFollowers: true  # A StatefulSet's rollout waits for every pod.

  - apiVersion: v1
    kind: Service
    metadata: {name: prefill}
    spec:
      selector: {moorage.dev/instance: prefill, moorage.dev/serving: "true"}
      ports: [{port: 8000}]

  - apiVersion: v1
    kind: Service
    metadata: {name: decode}
    spec:
      selector: {moorage.dev/instance: decode, moorage.dev/serving: "true"}
      ports: [{port: 8000}]

  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: prefill}
    spec:
      replicas: 1
      podManagementPolicy: Parallel
      selector:
        matchLabels: {moorage.dev/instance: prefill}
      template:
        metadata:
          labels: {moorage.dev/instance: prefill}
          annotations:
            moorage.dev/launch: engine
            moorage.dev/run-locally: "true"  # Real nodes ignore it.
        spec: &pod
          schedulerName: moorage
          containers:
            - name: engine
              image: python:3.12-slim
              resources:
                limits: {cpu: 1, memory: 1Gi, nvidia.com/gpu: 1}
              command:
                - python3
                - -uc
                - |
                  import http.server, json, os, socket, socketserver, time

                  env = os.environ
                  master = env["MOORAGE_MASTER_ADDR"], int(env["MOORAGE_MASTER_PORT"])

                  while env["MOORAGE_HEADLESS"] == "1":  # The last stage of the pipeline: tokens to text.
                      try:
                          leader = socket.create_connection(master)
                      except ConnectionRefusedError:
                          time.sleep(0.1)
                          continue
                      for line in leader.makefile():
                          leader.sendall(json.dumps(bytes(json.loads(line)).decode().upper()).encode() + b"\n")
                      raise SystemExit("the leader has gone")

                  if env["MOORAGE_ROLE"] == "decode":
                      follower = socket.create_server(master).accept()[0].makefile("rw")

                  class Engine(http.server.BaseHTTPRequestHandler):
                      def do_POST(self):
                          body = self.rfile.read(int(self.headers["Content-Length"]))
                          if env["MOORAGE_ROLE"] == "prefill":
                              answer = {"cache": list(body)}
                          else:
                              print(json.dumps(json.loads(body)["cache"]), file=follower, flush=True)
                              answer = {"text": json.loads(follower.readline()), "run": env["MOORAGE_RUN"]}
                          self.send_response(200)
                          self.end_headers()
                          self.wfile.write(json.dumps(answer).encode() + b"\n")

                  socketserver.TCPServer.allow_reuse_address = True
                  # Its own address, since the pods of a sandbox share one machine.
                  socketserver.TCPServer((env["MOORAGE_ADDRESS"], int(env["MOORAGE_PORT"])), Engine).serve_forever()

  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: decode}
    spec:
      replicas: 2
      podManagementPolicy: Parallel
      selector:
        matchLabels: {moorage.dev/instance: decode}
      template:
        metadata:
          labels: {moorage.dev/instance: decode}
          annotations:
            moorage.dev/launch: engine
            moorage.dev/topology: topology.kubernetes.io/rack=STRICT_PACK
            moorage.dev/run-locally: "true"
        spec: *pod
