- name: Choose the package
  vars:
    machine: "{{ ansible_facts.architecture }}"
    pattern: >-
      {{ 'routedlb_*_' ~ {'x86_64': 'amd64', 'aarch64': 'arm64'}.get(machine, machine) ~ '.deb'
         if ansible_facts.pkg_mgr == 'apt' else 'routedlb-[0-9]*.' ~ machine ~ '.rpm' }}
  ansible.builtin.set_fact:
    packages: "{{ [package_path] if package_path is file else query('fileglob', package_path ~ '/' ~ pattern) }}"

- name: Insist on one package
  ansible.builtin.fail:
    msg: Found {{ packages | length }} packages for this host at {{ package_path }}. Run `make packages`, or name one with -e routedlb_package=FILE.
  when: packages | length != 1

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ packages[0] }}"
    dest: /var/cache/routedlb.{{ 'deb' if ansible_facts.pkg_mgr == 'apt' else 'rpm' }}
    mode: "0644"

- name: Install the deb
  ansible.builtin.apt:
    deb: /var/cache/routedlb.deb
    allow_downgrade: true
  when: ansible_facts.pkg_mgr == 'apt'

- name: Install the RPM
  ansible.builtin.dnf:
    name: /var/cache/routedlb.rpm
    disable_gpg_check: true
    allow_downgrade: true
  when: ansible_facts.pkg_mgr != 'apt'

- name: Insist that an agent which ran has been replaced
  ansible.builtin.shell: |
    lbctl status -o json | grep -qF "\"version\": \"$(lbagent --version | cut -d ' ' -f 2)\"" || lbctl restart
  register: replaced
  changed_when: replaced.stdout != ''
  when: before.ready | default(false)
